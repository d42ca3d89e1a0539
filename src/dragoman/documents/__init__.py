"""Files that hold text among other things: subtitles, web pages, catalogs, Word documents."""
