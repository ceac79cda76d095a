"""Notebook controls."""
