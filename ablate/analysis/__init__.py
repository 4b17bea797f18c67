"""From cell folders to findings, tables, figures and the page. docs/report.md describes them."""
