"""Pydantic models only. The command line, YAML files and the Prefect form all derive from them."""
