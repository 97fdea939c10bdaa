# An MLflow server for a team: PostgreSQL, a login for each user, and artifacts behind that login.
# It reads its secrets from a .env file in this folder, which docs/deploy.md shows how to write.
name: dsgd-mlflow

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: mlflow
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed until the first start has created the database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 20

  mlflow:
    build: .
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg2:///mlflow
      - --serve-artifacts
      - --artifacts-destination=/artifacts
      - --host=0.0.0.0  # of the container; `ports` decides who reaches it
      - --port=5000
      - --workers=2
      - --allowed-hosts=localhost:*,127.0.0.1:*,${SERVER_NAME:-localhost}
      - --cors-allowed-origins=https://${SERVER_NAME:-localhost}
    environment:
      PGHOST: database
      PGUSER: mlflow
      PGPASSWORD: ${DATABASE_PASSWORD:?set it in .env}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow/auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${SESSION_SECRET:?set it in .env}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"  # saves a dozen processes and 2 GB
    ports:
      - 127.0.0.1:${PORT:-5000}:5000
    volumes:
      - artifacts:/artifacts

volumes:
  database:
  artifacts:
