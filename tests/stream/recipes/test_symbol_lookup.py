import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter.format.reader import Members
from stream.recipes.symbol_lookup import SymbolLookup

SYMBOLS = st.lists(st.text("abəɪː˞\0\t", min_size=1, max_size=5), min_size=1, max_size=200, unique=True)


def as_members(texts):
    """With bytes after each that could pass for the rest of a symbol."""
    buffer, bounds = b"", []
    for text in texts:
        bounds.append((len(buffer), len(buffer) + len(text)) if text else (-1, -1))
        buffer += text + b"a" * 8
    return Members(np.frombuffer(buffer, np.uint8).copy(), np.array(bounds))


@settings(deadline=None)
@given(SYMBOLS, st.data())
def test_it_agrees_with_a_dictionary_or_declines(symbols, data):
    ids = {symbol: 3 * number for number, symbol in enumerate(symbols)}
    texts = data.draw(st.lists(st.lists(st.sampled_from([*symbols, "?"])), min_size=1, max_size=4))
    most = [data.draw(st.integers(0, len(text) + 2)) for text in texts]
    lookup = SymbolLookup({symbol.encode(): id for symbol, id in ids.items()})
    found = lookup(as_members([" ".join(text).encode() for text in texts]), np.array(most))
    kept = [text[:count] for text, count in zip(texts, most, strict=True)]
    if all(symbol in ids and len(symbol.encode()) <= 8 and "\t" not in symbol for text in kept for symbol in text):
        assert found[0].tolist() == [ids[symbol] for text in kept for symbol in text]
        assert np.diff(found[1]).tolist() == list(map(len, kept))
    else:
        assert found is None
