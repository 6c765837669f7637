"""``MarkovChain``'s methods by topic. They handle labels and errors, and leave the numerics out."""
