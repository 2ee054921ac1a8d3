"""Prefect flows. They only forward to `jobs`, and nothing else imports Prefect."""

import os

# Prefect reads these when it is first imported, and reports usage unless they are set.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
# By default a server answers any web page that the user has open.
os.environ.setdefault("PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS", "http://127.0.0.1")
os.environ.setdefault("PREFECT_FLOWS_HEARTBEAT_FREQUENCY", "30")
# Prefect prints whatever any library logs.
os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "error")
