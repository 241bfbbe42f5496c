"""Starts Home Assistant with only the configured integrations. Its own Python runs this file."""

import json
import sys
from pathlib import Path

import homeassistant
from homeassistant import __main__, bootstrap

INTEGRATIONS = ("hassio", "mqtt", "ollama", "wyoming")  # the others import hassio
set_up_home_assistant = bootstrap.async_setup_hass


def find_requirements(domain):
    path = Path(homeassistant.__file__).parent / "components" / domain / "manifest.json"
    manifest = json.loads(path.read_text())
    return set(manifest.get("requirements", [])).union(
        *map(find_requirements, manifest.get("dependencies", []))
    )


async def set_up_with_token(runtime_config):
    hass = await set_up_home_assistant(runtime_config)
    user = await hass.auth.async_create_user("test", group_ids=["system-admin"])
    refresh_token = await hass.auth.async_create_refresh_token(user, "http://127.0.0.1/")
    token = hass.auth.async_create_access_token(refresh_token)
    await hass.async_add_executor_job(Path(runtime_config.config_dir, "token").write_text, token)
    return hass


if "--requirements" in sys.argv:
    # ical is local_todo's, whose exact pin is not needed.
    print("ical", *sorted(set().union(*map(find_requirements, INTEGRATIONS))), sep="\n")
else:
    bootstrap.DEFAULT_INTEGRATIONS.clear()  # they include analytics and the frontend
    bootstrap.CRITICAL_INTEGRATIONS.clear()
    bootstrap.async_setup_hass = set_up_with_token
    sys.exit(__main__.main())
