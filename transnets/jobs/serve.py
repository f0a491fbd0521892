"""The HTTP application on Ray Serve, as `transnets.jobs.serve:build`."""

import os
from typing import Any

from ray import serve

from transnets.errors import UserError
from transnets.serving.live import MOST_WAITING


def build(arguments: dict[str, str]) -> Any:
    """The arguments are `run`, and perhaps `allow_model`. Each replica watches for a newer run."""
    run, allow_model = arguments["run"], arguments.get("allow_model")

    def application() -> Any:
        from transnets.serving.http import create_app

        if not (token := os.environ.get("TRANSNETS_TOKEN")):  # Serve's proxies may listen on any address
            raise UserError("on Ray Serve the application needs a token: set TRANSNETS_TOKEN on every node")
        return create_app(run, token, allow_model)

    options: dict[str, Any] = {
        "name": "transnets",
        "max_ongoing_requests": MOST_WAITING,
        "max_queued_requests": MOST_WAITING,
    }
    return serve.deployment(serve.ingress(application)(), **options).bind()
