FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/onerater && /opt/onerater/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
RUN useradd --create-home onerater
COPY --from=build /opt/onerater /opt/onerater
ENV PATH=/opt/onerater/bin:$PATH
USER onerater
WORKDIR /home/onerater
# Without ONERATER_DATABASE_URL the books live here, and must outlive the container.
VOLUME /home/onerater
EXPOSE 8000
ENTRYPOINT ["onerater"]
CMD ["serve", "--host", "0.0.0.0"]
