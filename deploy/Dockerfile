# From the project's root: docker build -f deploy/Dockerfile -t kds-cdc .
# For ECS, add --platform linux/amd64: the stack's tasks run nothing else.
FROM python:3.14-slim

COPY pyproject.toml README.md constraints.txt /src/
COPY kds_cdc /src/kds_cdc
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[iceberg]" && rm -r /src

# RDS signs its certificates with authorities of its own.
ADD --chmod=644 https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem /opt/rds-authorities.pem

WORKDIR /opt/dagster
COPY workspace.yaml deploy/dagster.yaml deploy/ecs-launcher.yaml ./
RUN mkdir ecs && cat dagster.yaml ecs-launcher.yaml > ecs/dagster.yaml \
    && useradd --create-home --uid 10001 kds && mkdir /home/kds/data && chown -R kds . /home/kds
COPY deploy/kds-cdc.toml /home/kds/data/

USER kds
ENV DAGSTER_HOME=/opt/dagster KDS_CDC_HOME=/home/kds/data PYTHONUNBUFFERED=1
CMD ["kds-cdc", "--help"]
