"""Text to token ids: tokenizers, and chats rendered by their templates."""
