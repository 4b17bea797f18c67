"""From cell folders to findings, tables, figures and the page. docs/report.md and docs/statistics.md describe them."""
