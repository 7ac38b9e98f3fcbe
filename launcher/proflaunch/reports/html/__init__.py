"""Renders `report.html`."""
