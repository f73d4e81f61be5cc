"""Generation through an attached `Llama`."""
