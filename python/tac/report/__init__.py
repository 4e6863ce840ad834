"""One report on a translation, rendered as text, JSON, HTML or an overlay."""
