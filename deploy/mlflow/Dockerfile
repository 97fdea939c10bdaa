FROM python:3.12-slim

# A newer MLflow may need `mlflow db upgrade` before it opens the database.
ARG MLFLOW_VERSION=3.19.0

RUN pip install --no-cache-dir "mlflow[auth]==${MLFLOW_VERSION}" "psycopg2-binary>=2.9,<3" \
    && useradd --create-home --uid 1000 mlflow \
    && install -d -o mlflow /artifacts
COPY auth.ini /etc/mlflow/auth.ini
USER 1000
WORKDIR /home/mlflow
