"""MUSE (github.com/brandoncarone/MUSE_music_benchmark): ten tasks of music perception."""
