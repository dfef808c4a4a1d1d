# One image for schedulers, Celery workers and task pods. From the repository's root:
#   docker build -f deploy/Dockerfile -t runtime .
# Build your own on it, with your DAGs in /app/dags and the packages that they need.
FROM python:3.13-slim AS build
COPY pyproject.toml README.md /source/
COPY runtime /source/runtime
COPY sdk /source/sdk
COPY stores /source/stores
COPY triggers /source/triggers
RUN python -m venv /opt/runtime \
    && /opt/runtime/bin/pip install --no-cache-dir "/source[celery,kubernetes,oidc,storage]"

FROM python:3.13-slim
COPY --from=build /opt/runtime /opt/runtime
# With git, each version records the commit of the DAG folder.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home runtime \
    && install -d -o runtime /app /app/dags /app/.runtime
ENV PATH=/opt/runtime/bin:$PATH
USER 1000
WORKDIR /app
EXPOSE 8080
ENTRYPOINT ["runtime"]
CMD ["serve", "--host", "0.0.0.0"]
