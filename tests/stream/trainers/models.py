import torch
import transformers

from tests.support.datasets import CODEBOOK_SIZE

# On CPU ranks, transformers 4.57 loads an optimizer to "cpu:0", which torch doesn't know.
torch.serialization.register_package(11, lambda _: None, lambda storage, place: storage if place == "cpu:0" else None)


class Model(torch.nn.Module):
    """Predicts each code of the first codebook from the one before. Its loss is the mean of its samples' own."""

    def __init__(self, dropout=0.1):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Embedding(CODEBOOK_SIZE, 4), torch.nn.Dropout(dropout), torch.nn.Linear(4, 8)
        )

    def forward(self, y, y_lens, labels=None):
        losses = []
        for codes, length in zip(y[:, 0] % CODEBOOK_SIZE, y_lens, strict=True):
            losses.append(torch.nn.functional.cross_entropy(self.layers(codes[: length - 1]), codes[1:length] % 8))
        return {"loss": torch.stack(losses).mean(), "logits": y[:, 0]}


def arguments(out, **changes):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no", "learning_rate": 0.01}
    return transformers.TrainingArguments(str(out), **(quiet | changes))
