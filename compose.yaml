# Put POSTGRES_PASSWORD (letters and digits) and any ONERATER_ settings in .env beside this file.
services:
  onerater:
    build: .
    restart: unless-stopped
    ports: ["127.0.0.1:8000:8000"]
    env_file: .env
    environment:
      ONERATER_DATABASE_URL: postgresql://onerater:${POSTGRES_PASSWORD:?set it in .env}@postgres/onerater
    volumes: ["home:/home/onerater"]
    depends_on:
      postgres: { condition: service_healthy }
    # Requests get 20 seconds to finish, and then jobs get another 20.
    stop_grace_period: 45s
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    # Give shared_buffers a quarter of the memory; see docs/operations.md.
    command: postgres -c shared_buffers=1GB -c max_wal_size=8GB -c checkpoint_timeout=15min
    environment:
      POSTGRES_USER: onerater
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=onerater"]
      interval: 2s
      retries: 30

volumes:
  home:
  postgres:
