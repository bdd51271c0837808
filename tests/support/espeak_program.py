"""The espeak-ng program, as a reference that shares none of our code."""

import re
import shutil
import subprocess

import pytest


def espeak_says(text, voice="en-us"):
    """Each word's phones, with their stress marks."""
    if not shutil.which("espeak-ng"):
        pytest.skip("needs the espeak-ng program")
    command = ["espeak-ng", "-q", "--ipa", "--sep=_", "-v", voice, "--stdin"]
    said = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return [[phone for phone in word.split("_") if phone] for word in said.split()]


def unstressed(words):
    return [[re.sub("[ˈˌ]", "", phone) for phone in word] for word in words]
