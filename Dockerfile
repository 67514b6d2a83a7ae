FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/acctsched \
    && /opt/acctsched/bin/pip install --no-cache-dir "/source[dashboard,flower]"

FROM python:3.11-slim
RUN useradd --create-home --uid 10001 acctsched
COPY --from=build /opt/acctsched /opt/acctsched
ENV PATH=/opt/acctsched/bin:$PATH PYTHONUNBUFFERED=1
USER acctsched
WORKDIR /home/acctsched
CMD ["celery", "-A", "acctsched", "worker", "--loglevel=info"]
