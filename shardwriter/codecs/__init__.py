"""Neural audio codecs behind one protocol."""

HUB_MODELS = {"mimi": "kyutai/mimi", "encodec_24khz": "facebook/encodec_24khz"}
