"""Sentry and OpenTelemetry, for an app that has set them up. Neither is ever imported here."""
