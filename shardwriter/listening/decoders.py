"""Each family of recognisers in transformers, from waves of up to 30 s to their texts."""

import math
import warnings
from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from shardwriter.audio.decode import Wave
from shardwriter.audio.resample import resample
from shardwriter.codecs.ragged import length_sorted_groups
from shardwriter.errors import ModelError
from shardwriter.listening.checkpoint import Pretrained
from shardwriter.listening.ctc import CtcModel
from shardwriter.listening.model import in_batches
from shardwriter.listening.transcript import CUT_OFF, SAMPLE_RATE, UNKNOWN_LANGUAGE, UNSURE, Transcript
from shardwriter.text.language_codes import WHISPER_CODES, whisper_codes

_WHISPER_SECONDS = 30
_CPU_BATCH, _GPU_BATCH = 8, 32
_LEAST_FILL = 0.5
# More than any script needs. It spares a batch of short samples the full length of a loop.
_TOKENS_A_SECOND, _SPARE_TOKENS = 40, 32
_SURE_OF_LANGUAGE = 0.5
_STANDARD_CODES = {own: code for code, own in WHISPER_CODES.items()}
# Those that generate from the audio alone. Any other needs a prompt of its own, and without it may translate.
_UNPROMPTED = ("moonshine", "moonshine_streaming", "speech-encoder-decoder", "speech_to_text", "speecht5")
_TRANSDUCERS = {"parakeet_tdt": "AutoModelForTDT", "parakeet_rnnt": "AutoModelForRNNT"}


class Decoder:
    def transcribe(self, waves: list[Wave], languages: list[str | None]) -> list[Transcript]:
        """A text that is cut off comes with that as its `why_not`."""
        raise NotImplementedError


class _Generating(Decoder):
    def __init__(self, pretrained: Pretrained, model: Any) -> None:
        self._model, self._source = model, pretrained.source
        self._extractor = pretrained.part(transformers.AutoFeatureExtractor)
        self._tokenizer = pretrained.part(transformers.AutoTokenizer)
        self._batch_size = _CPU_BATCH if model.device.type == "cpu" else _GPU_BATCH

    def _inputs(self, waves: list[Wave], **options: Any) -> Any:
        rate = self._extractor.sampling_rate
        waves = [resample(wave, SAMPLE_RATE, rate) for wave in waves]
        inputs = self._extractor(waves, sampling_rate=rate, return_tensors="pt", **options)
        return inputs.to(self._model.device, self._model.dtype)

    def _generate(self, waves: list[Wave], room: float, **inputs: Any) -> list[Transcript]:
        limit = min(_SPARE_TOKENS + _TOKENS_A_SECOND * max(map(len, waves)) // SAMPLE_RATE, room)
        tokens = self._model.generate(**inputs, do_sample=False, max_new_tokens=limit)
        tokens = getattr(tokens, "sequences", tokens).cpu()
        # Some models begin with the token that also ends a text.
        have_ended = torch.isin(tokens[:, 1:], torch.tensor(self._model.generation_config.eos_token_id)).any(dim=1)
        texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
        pairs = zip(texts, have_ended.tolist(), strict=True)
        return [Transcript(text, None, None if has_ended else CUT_OFF) for text, has_ended in pairs]


class Whisper(_Generating):
    """Every wave is padded to 30 s, so none depends on its batch. On a GPU it runs in float16, as it was trained."""

    def __init__(self, pretrained: Pretrained, device: str) -> None:
        dtype = torch.float32 if device == "cpu" else torch.float16
        super().__init__(pretrained, pretrained.model(transformers.AutoModelForSpeechSeq2Seq, device, dtype))
        settings = self._model.generation_config
        if self._extractor.chunk_length < _WHISPER_SECONDS or not hasattr(settings, "is_multilingual"):
            raise ModelError(
                f"{self._source} hears less than {_WHISPER_SECONDS} s at once, or its generation_config.json doesn't "
                "list its languages. Use another Whisper, or copy that file from the one that it was trained from."
            )
        # A checkpoint may have been saved with a language, or with the task of translating.
        settings.forced_decoder_ids = self._model.config.forced_decoder_ids = settings.language = settings.task = None
        tokens = settings.lang_to_id if settings.is_multilingual else {}
        self._ids = {token.strip("<|>"): id for token, id in tokens.items()}

    @torch.inference_mode()
    def transcribe(self, waves: list[Wave], languages: list[str | None]) -> list[Transcript]:
        def run(batch: list[int]) -> list[Transcript]:
            return self._batch([waves[place] for place in batch], [languages[place] for place in batch])

        order = sorted(range(len(waves)), key=lambda place: -len(waves[place]))
        count = math.ceil(len(order) / self._batch_size)
        return in_batches([batch.tolist() for batch in np.array_split(order, count)] if order else [], run)

    def _batch(self, waves: list[Wave], languages: list[str | None]) -> list[Transcript]:
        features = self._inputs(waves, device=str(self._model.device)).input_features
        # One wave's activations stay in a CPU's cache, and a batch's don't.
        groups = features.split(1 if features.is_cpu else len(features))
        states = torch.cat([self._model.get_encoder()(group).last_hidden_state for group in groups])
        unnamed = [place for place, language in enumerate(languages) if language is None]
        detected = iter(self._detect(states[unnamed]) if unnamed else ())
        codes = [next(detected) if language is None else self._code_of(language) for language in languages]
        known = [place for place, code in enumerate(codes) if code]
        heard = iter(self._texts([waves[p] for p in known], states[known], [codes[p] for p in known]) if known else ())
        return [
            next(heard)._replace(language=_STANDARD_CODES.get(code, code))
            if code
            else Transcript(None, None, UNKNOWN_LANGUAGE if language else UNSURE)
            for code, language in zip(codes, languages, strict=True)
        ]

    def _code_of(self, language: str) -> str | None:
        return next((code for code in whisper_codes(language) if code in (self._ids or ["en"])), None)

    def _detect(self, states: torch.Tensor) -> list[str | None]:
        """The library's own detection would run the encoder again, and doesn't say how sure it is."""
        if not self._ids:
            return ["en"] * len(states)
        start = torch.full((len(states), 1), self._model.generation_config.decoder_start_token_id, device=states.device)
        logits = self._model(encoder_outputs=(states,), decoder_input_ids=start, use_cache=False).logits[:, -1]
        shares, places = logits[:, list(self._ids.values())].float().softmax(-1).max(-1)
        pairs, codes = zip(shares.tolist(), places.tolist(), strict=True), list(self._ids)
        return [codes[place] if share >= _SURE_OF_LANGUAGE else None for share, place in pairs]

    def _texts(self, waves: list[Wave], states: Any, codes: list[str | None]) -> list[Transcript]:
        prompt = {"language": [f"<|{code}|>" for code in codes], "task": "transcribe"} if self._ids else {}
        return self._generate(
            waves,
            self._model.config.max_target_positions - 4,
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            return_timestamps=False,
            force_unique_generate_call=True,  # Its output keeps the token that shows a text to be whole.
            **prompt,
        )


class SequenceToSequence(_Generating):
    def __init__(self, pretrained: Pretrained, device: str) -> None:
        auto_class = _TRANSDUCERS.get(pretrained.config.model_type, "AutoModelForSpeechSeq2Seq")
        super().__init__(pretrained, pretrained.model(getattr(transformers, auto_class), device))
        self._least_fill = _LEAST_FILL if self._ignores_padding() else 1

    @torch.inference_mode()
    def _ignores_padding(self) -> bool:
        """It is tried out, since some encoders normalise over the padding too, whatever their mask says."""
        noise = np.random.default_rng(0).normal(0, 0.1, 4 * SAMPLE_RATE).astype(np.float32)
        short, encoder = noise[: 2 * SAMPLE_RATE], self._model.get_encoder()
        alone, padded = (encoder(**self._padded(waves))[0][0] for waves in ([short], [short, noise]))
        early = slice(len(alone) // 2)
        return bool((alone[early] - padded[early]).norm() < 0.01 * alone[early].norm())

    def _padded(self, waves: list[Wave]) -> Any:
        return self._inputs(waves, padding="longest", return_attention_mask=True)

    @torch.inference_mode()
    def transcribe(self, waves: list[Wave], languages: list[str | None]) -> list[Transcript]:
        capacity = self._batch_size * _WHISPER_SECONDS * SAMPLE_RATE // 2
        batches = length_sorted_groups(list(map(len, waves)), capacity, self._least_fill)
        return in_batches(batches, lambda batch: self._batch([waves[place] for place in batch]))

    def _batch(self, waves: list[Wave]) -> list[Transcript]:
        config = getattr(self._model.config, "decoder", self._model.config)
        names = ("max_target_positions", "max_text_positions", "max_position_embeddings")
        room = next((getattr(config, name) - 1 for name in names if hasattr(config, name)), math.inf)
        return self._generate(waves, room, **self._padded(waves))


class Transducer(SequenceToSequence):
    """It stops where the audio does."""

    def _batch(self, waves: list[Wave]) -> list[Transcript]:
        self._model.generation_config.max_length = self._model.generation_config.max_new_tokens = None
        # Without an end token, the library goes on writing for a wave that has ended while others haven't.
        ending = {"eos_token_id": self._model.config.vocab_size, "pad_token_id": self._model.config.blank_token_id}
        with warnings.catch_warnings(action="ignore"):  # Of the limit that it works out from the audio.
            tokens = self._model.generate(**self._padded(waves), **ending).sequences
        return list(map(Transcript, self._tokenizer.batch_decode(tokens, skip_special_tokens=True, group_tokens=False)))


class Ctc(Decoder):
    def __init__(self, pretrained: Pretrained, device: str) -> None:
        self._model, self._tokenizer = CtcModel(pretrained, device), pretrained.part(transformers.AutoTokenizer)
        self._rate = pretrained.part(transformers.AutoFeatureExtractor).sampling_rate

    def transcribe(self, waves: list[Wave], languages: list[str | None]) -> list[Transcript]:
        logits = self._model([resample(wave, SAMPLE_RATE, self._rate) for wave in waves])
        return [Transcript(self._tokenizer.decode(one.values.argmax(-1))) for one in logits]


def decoder_class(pretrained: Pretrained) -> Any:
    kind = pretrained.config.model_type
    if kind == "whisper":
        return Whisper
    if type(pretrained.config) in transformers.MODEL_FOR_CTC_MAPPING:
        return Ctc
    if kind in _TRANSDUCERS:
        return Transducer
    if kind in _UNPROMPTED:
        return SequenceToSequence
    raise ModelError(
        f"{pretrained.source} is of the type {kind}, which is no speech recogniser or needs a prompt of its own. "
        f"Use a Whisper, a CTC model, or one of the types {', '.join([*_TRANSDUCERS, *_UNPROMPTED])}. "
        "`shardwriter update` takes any other's texts from a table."
    )
