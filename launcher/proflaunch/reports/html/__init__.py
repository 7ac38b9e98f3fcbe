"""Renders the pages: `report.html`, a comparison, and `sweep.html`."""
