"""Turns stored figures into tables and a chart."""
