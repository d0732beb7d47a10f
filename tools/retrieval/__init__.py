"""Search over a folder of text, Markdown, HTML and PDF files."""

from planner_core.tools.retrieval.index import DocumentIndex

__all__ = ["DocumentIndex"]
