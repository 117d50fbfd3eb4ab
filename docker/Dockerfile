# From the repository's root: docker build -f docker/Dockerfile -t streamdp .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY streamdp streamdp
RUN python -m venv --without-pip /opt/streamdp \
 && python -m pip --python /opt/streamdp/bin/python install --no-cache-dir ".[avro,confluent,parquet]"

FROM python:3.11-slim
# A new named volume takes its owner from this folder.
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin streamdp \
 && install -d -o streamdp -g streamdp -m 700 /var/lib/streamdp
COPY --from=build /opt/streamdp /opt/streamdp
ENV PATH=/opt/streamdp/bin:$PATH
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/streamdp
EXPOSE 9464
ENTRYPOINT ["streamdp"]
CMD ["--help"]
