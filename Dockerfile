# One image holds both commands: `cluster-registry` (the default) and `claims-agent`.
FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/cluster-registry \
    && /opt/cluster-registry/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/cluster-registry /opt/cluster-registry
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data registry \
    && install --directory --owner registry --group registry /data
ENV PATH=/opt/cluster-registry/bin:$PATH PYTHONUNBUFFERED=1
# Numeric, so that the kubelet can check runAsNonRoot.
USER 10001:10001
EXPOSE 8443
CMD ["cluster-registry", "serve", "--data-dir=/data", "--listen=0.0.0.0:8443"]
