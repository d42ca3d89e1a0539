from dragoman.inference.results import added_text


def test_added_text_survives_a_moved_space():
    assert added_text("er sagt", "er sagt: ja") == ": ja"
    assert added_text('er sagt " ja', 'er sagt "ja" dazu') == '" dazu'
