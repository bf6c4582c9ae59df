# One image holds both commands: `cluster-registry` (the default) and `claims-agent`.
# The dependencies are a layer of their own, which a change to the source neither builds nor uploads again.
FROM python:3.11-slim AS requirements
COPY pyproject.toml /
RUN python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
    <pyproject.toml >requirements.txt

FROM python:3.11-slim AS dependencies
COPY --from=requirements /requirements.txt /opt/cluster-registry/
COPY constraints.txt /opt/cluster-registry/
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data registry \
    && install --directory --owner registry --group registry /data \
    && cd /opt/cluster-registry \
    && python -m venv . \
    && bin/pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt
ENV PATH=/opt/cluster-registry/bin:$PATH PYTHONUNBUFFERED=1

FROM dependencies AS build
COPY . /src
RUN pip install --no-cache-dir --no-deps --root /installed /src

FROM dependencies
COPY --from=build /installed /
# Numeric, so that the kubelet can check runAsNonRoot.
USER 10001:10001
EXPOSE 8443
CMD ["cluster-registry", "serve", "--data-dir=/data", "--listen=0.0.0.0:8443"]
