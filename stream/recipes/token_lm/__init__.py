from stream.recipes.token_lm.recipe import TokenLM

__all__ = ["TokenLM"]
