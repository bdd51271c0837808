"""Small parts that know nothing of speech, for both packages."""
