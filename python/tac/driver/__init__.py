"""Options, the pipeline, importers and exporters."""
