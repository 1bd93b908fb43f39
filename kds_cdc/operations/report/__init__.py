"""The HTML report: `figures` measures, `attention` and `silence` judge, and `page` writes."""
