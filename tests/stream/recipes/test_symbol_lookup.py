from hypothesis import given
from hypothesis import strategies as st

from stream.recipes.symbol_lookup import SymbolLookup

SYMBOLS = st.lists(st.text("abəɪː˞\0\t", min_size=1, max_size=5), min_size=1, max_size=200, unique=True)


@given(SYMBOLS, st.data())
def test_it_agrees_with_a_dictionary_or_declines(symbols, data):
    ids = {symbol: 3 * number for number, symbol in enumerate(symbols)}
    texts = data.draw(st.lists(st.lists(st.sampled_from([*symbols, "?"]), min_size=1), min_size=1, max_size=4))
    found = SymbolLookup({symbol.encode(): id for symbol, id in ids.items()})(
        [" ".join(text).encode() for text in texts]
    )
    used = {symbol for text in texts for symbol in text}
    if all(symbol in ids and len(symbol.encode()) <= 8 and symbol.isprintable() for symbol in used):
        assert found[0].tolist() == [ids[symbol] for text in texts for symbol in text]
        assert found[1].tolist() == list(map(len, texts))
    else:
        assert found is None
