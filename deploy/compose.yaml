# The broker, PostgreSQL, the MQTT service and the Wyoming proxy. See docs/operations.md.
name: streamverify

x-worker: &worker
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  environment:
    # Plaintext stays on this project's own network.
    STREAMVERIFY_STORE: postgresql://streamverify@database:5432/streamverify?sslmode=disable
    PGPASSWORD: ${POSTGRES_PASSWORD:?run ./create-secrets}
    STREAMVERIFY_BROKER: mqtt://broker:1883
    STREAMVERIFY_ALLOW_PLAINTEXT: "true"
    STREAMVERIFY_MQTT_USERNAME: streamverify
    STREAMVERIFY_MQTT_PASSWORD: ${MQTT_PASSWORD:?run ./create-secrets}
  volumes:
    - home:/var/lib/streamverify
  depends_on:
    broker:
      condition: service_started
    database:
      condition: service_healthy
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - from urllib.request import urlopen; urlopen("http://127.0.0.1:9100/health", timeout=5)
    start_period: 2m # the first start compiles the kernels
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  broker:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    user: mosquitto
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD:?run ./create-secrets}
      HOME_ASSISTANT_MQTT_PASSWORD: ${HOME_ASSISTANT_MQTT_PASSWORD:?run ./create-secrets}
    command:
      - sh
      - -ec
      - |
        umask 077
        touch /mosquitto/data/passwords
        mosquitto_passwd -b /mosquitto/data/passwords streamverify "$$MQTT_PASSWORD"
        mosquitto_passwd -b /mosquitto/data/passwords homeassistant "$$HOME_ASSISTANT_MQTT_PASSWORD"
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    ports:
      - 127.0.0.1:1883:1883
      - 8883:8883
    secrets: [broker.crt, broker.key]
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ./mosquitto.acl:/mosquitto/config/mosquitto.acl:ro
      - broker:/mosquitto/data

  database:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: streamverify
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./create-secrets}
    healthcheck:
      # Over TCP: the image's temporary server, which creates the database, has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, streamverify]
      interval: 5s
      start_period: 1m
    volumes:
      - database:/var/lib/postgresql

  service:
    <<: *worker
    command: [serve, --home-assistant, --metrics-port, "9100"]

  proxy:
    <<: *worker
    command:
      - wyoming
      - --stt=${STT_URI:?run ./create-secrets}
      - --listen=home/kitchen=tcp://0.0.0.0:10301
      - --metrics-port
      - "9100"
    ports:
      # Wyoming has no authentication: publish it only where Home Assistant alone can connect.
      - ${WYOMING_ADDRESS:-127.0.0.1}:10301:10301
    extra_hosts: ["host.docker.internal:host-gateway"]

secrets:
  broker.crt:
    file: secrets/broker.crt
  broker.key:
    file: secrets/broker.key

volumes:
  broker:
  database:
  home:
