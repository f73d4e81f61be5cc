"""Openings in languages that small models split badly."""

OPENINGS = {
    "German": ["Die Geschichte der Stadt beginnt im", "Gestern Abend haben wir gemeinsam"],
    "Turkish": ["İstanbul'un en güzel yerlerinden biri", "Dün akşam arkadaşlarımla birlikte"],
    "Russian": ["История этого города начинается", "Вчера вечером мы вместе"],
    "French": ["L'histoire de cette ville commence", "Hier soir, nous avons"],
    "Spanish": ["La historia de esta ciudad comienza", "Ayer por la tarde fuimos"],
    "Chinese": ["这座城市的历史始于", "昨天晚上我们一起"],
    "English": ["The history of this town begins", "Last night we all went"],
}
FOREIGN = [opening for language, pair in OPENINGS.items() if language != "English" for opening in pair]

CONVERSATIONS = {
    "German": [
        "Erzähle mir auf Deutsch von Berlin.",
        "Und was isst man dort?",
        "Schreibe noch einen Satz dazu.",
    ],
    "Turkish": ["Bana Türkçe olarak İstanbul'u anlat.", "Orada ne yenir?", "Bir cümle daha yaz."],
}
CAPITALS = "UPPER: HELLO\nlower: hello\nUPPER: WINDOW\nlower: window\nUPPER: HANZI\nlower:"
SYLLABLES = [
    *("ka", "zu", "mbe", "ok", "ta", "vi", "han", "zi", "yil", "dir"),
    *("nke", "lu", "sho", "gra", "wen", "tsu", "bri", "qua", "xel", "dor"),
]
