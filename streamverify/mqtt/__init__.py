"""The MQTT transport: a thin adapter for the service, and its clients."""
