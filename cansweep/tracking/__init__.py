"""An idempotent copy of a scan folder in MLflow."""
