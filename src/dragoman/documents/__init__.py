"""Files that hold text among other things, such as subtitles."""
