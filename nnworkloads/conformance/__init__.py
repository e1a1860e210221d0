"""The conformance suite: cases, and how their results are judged."""
