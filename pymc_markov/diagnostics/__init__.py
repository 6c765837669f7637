"""Hold draws against exact answers, summarise them and plot them."""

__all__: list[str] = []
