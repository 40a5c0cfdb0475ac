"""The slice viewer that the report and the pages for drawing and review share."""
