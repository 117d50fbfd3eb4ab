"""A policy on new topics, as hosted services have. A real one is a Java class, and needs javac."""

from kafka.errors import PolicyViolationError
from kafka.protocol.admin import CreateTopicsRequest, CreateTopicsResponse

LARGEST_MESSAGE = 8 << 20
SMALLEST_SEGMENT = 50 << 20


def hosted_limits(config):
    """Why a topic with this config is refused, or None."""
    if int(config.get("max.message.bytes", 0)) > LARGEST_MESSAGE:
        return f"max.message.bytes must be at most {LARGEST_MESSAGE}"
    if int(config.get("segment.bytes", SMALLEST_SEGMENT)) < SMALLEST_SEGMENT:
        return f"segment.bytes must be at least {SMALLEST_SEGMENT}"
    return None


class Policy:
    def __init__(self, objection):
        self.allowed, self.refused = set(), {}
        self._objection = objection

    def answer(self, message, version, forward):
        """Passes the topics that it allows on to the broker, and adds its refusals to the reply."""
        request = CreateTopicsRequest.decode(message, version=version, header=True)
        allowed, refusals = [], []
        for topic in request.topics:
            if reason := self._objection({entry.name: entry.value for entry in topic.configs}):
                self.refused[topic.name] = reason
                refusals.append(_refusal(topic.name, reason))
            else:
                self.allowed.add(topic.name)
                allowed.append(topic)
        request.topics = allowed
        reply = forward(bytes(request.encode(header=True)))
        response = CreateTopicsResponse.decode(reply, version=version, header=True)
        response.topics = [*response.topics, *refusals]
        return bytes(response.encode(header=True))


def _refusal(name, reason):
    return CreateTopicsResponse.CreatableTopicResult(
        name=name, error_code=PolicyViolationError.errno, error_message=reason, configs=[]
    )
