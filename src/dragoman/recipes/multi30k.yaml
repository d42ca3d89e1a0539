preset: tiny
