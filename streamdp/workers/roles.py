"""What workers and their learner both require of the settings."""

from streamdp.errors import SettingsError
from streamdp.kafka.claims_topic import claims_topic
from streamdp.settings import Settings


def check_scale_out(settings: Settings) -> None:
    kafka = settings.kafka
    if settings.privacy.person is not None:
        raise SettingsError(
            "--person cannot be combined with workers: each would count a person's records "
            "apart, and the cap would not hold. Use one `streamdp run` without --updates-topic"
        )
    if settings.privacy.passes > 1:
        raise SettingsError("--passes cannot be combined with workers, which read a record once")
    if settings.input.format == "reports":
        raise SettingsError("reports are noisy already: read them without workers")
    if not (kafka.servers and kafka.group and kafka.model_topic and kafka.updates_topic):
        raise SettingsError(
            "workers and their learner need --kafka, --group, --model-topic and --updates-topic"
        )
    own = {kafka.model_topic, kafka.updates_topic, claims_topic(kafka.group)}
    if len(own - set(kafka.topics)) < 3:
        raise SettingsError(
            f"the records, the models, the updates and the claims ({claims_topic(kafka.group)}) "
            "each need a topic of their own"
        )
