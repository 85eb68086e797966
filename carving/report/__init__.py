"""Figures, and the HTML page that shows them."""

from carving.report.write import write_report

__all__ = ["write_report"]
