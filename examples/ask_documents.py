"""Answer a question from a folder of text, Markdown, HTML and PDF files.

PLANNER_MODEL=local python examples/ask_documents.py examples/data/handbook "How long does a refund take?"
"""

import sys

from planner_core import Agent, RAGSettings


def build(folder, model=None):
    return Agent("Librarian", model=model, rag_settings=RAGSettings(source_path=folder, top_k=3))


def show(result):
    print(result.response)
    found = (hit["source"] for step in result.steps if step.output for hit in step.output["passages"])
    print("Looked at:", *dict.fromkeys(found), sep="\n  ")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    show(build(sys.argv[1]).run_sync(sys.argv[2]))
