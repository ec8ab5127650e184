"""Drives the real hosts, headless, against a scripted model."""
