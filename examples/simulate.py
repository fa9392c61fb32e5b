"""Write the two example tables. Both are simulated: no row is a real message, person or payment."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

# A message is an opening, a subject and a complaint. Only the subject tells the topic.
OPENINGS = {
    "en": ["", "Hello, ", "Sorry, but ", "Once again: "],
    "de": ["", "Hallo, ", "Entschuldigung: ", "Noch einmal: "],
    "es": ["", "Hola, ", "Perdón, pero ", "Otra vez: "],
}
COMPLAINTS = {
    "en": ["I have a question about {}.", "there is a problem with {}.", "who can help me with {}?"],
    "de": ["es geht um {}.", "bitte prüfen Sie {}.", "wer kümmert sich um {}?"],
    "es": ["tengo una pregunta sobre {}.", "hay un problema con {}.", "¿quién me ayuda con {}?"],
}
SUBJECTS = {
    "billing": {
        "en": ["the invoice", "the refund", "the monthly fee", "the price", "the receipt"],
        "de": ["die Rechnung", "die Erstattung", "die Monatsgebühr", "den Preis", "die Quittung"],
        "es": ["la factura", "el reembolso", "la cuota mensual", "el precio", "el recibo"],
    },
    "delivery": {
        "en": ["the parcel", "the courier", "the tracking number", "the shipment", "the damaged box"],
        "de": ["das Paket", "den Kurier", "die Sendungsnummer", "die Lieferung", "den beschädigten Karton"],
        "es": ["el paquete", "el mensajero", "el número de seguimiento", "el envío", "la caja dañada"],
    },
    "account": {
        "en": ["my password", "my user name", "the login", "my profile", "the security code"],
        "de": ["mein Passwort", "meinen Benutzernamen", "die Anmeldung", "mein Profil", "den Sicherheitscode"],
        "es": ["mi contraseña", "mi nombre de usuario", "el inicio de sesión", "mi perfil", "el código de seguridad"],
    },
}
USUAL_AMOUNTS = {"groceries": 35, "fuel": 55, "dining": 25, "travel": 220, "electronics": 180, "pharmacy": 15}


def messages() -> pd.DataFrame:
    rows = []
    for topic, language in product(SUBJECTS, OPENINGS):
        for opening, complaint, subject in product(OPENINGS[language], COMPLAINTS[language], SUBJECTS[topic][language]):
            text = opening + complaint.format(subject)
            rows.append((text[0].upper() + text[1:], topic, language))
    return pd.DataFrame(rows, columns=["body", "topic", "lang"])


def cards(n_cards: int = 120, seed: int = 0) -> pd.DataFrame:
    """Each card has habits of its own. One in three is stolen once, for a burst of dear purchases, minutes apart."""
    rng, frames, names = np.random.default_rng(seed), [], np.array(list(USUAL_AMOUNTS))
    for card in range(n_cards):
        n = int(rng.integers(15, 60))
        kind = rng.choice(len(names), n, p=rng.dirichlet(np.full(len(names), 0.7)))
        minutes, fraud = rng.exponential(4000, n), np.zeros(n, bool)
        if rng.random() < 1 / 3:
            start = rng.integers(5, n - 3)
            fraud[start : start + rng.integers(2, 5)] = True
            kind[fraud] = rng.choice([1, 3, 4], fraud.sum())
            minutes[fraud & np.roll(fraud, 1)] /= 100
        amount = np.array(list(USUAL_AMOUNTS.values()))[kind] * rng.lognormal(0.8 * fraud, 0.6)
        columns = {
            "card": f"{card:04}",
            "date": pd.Timestamp("2024") + pd.to_timedelta((1 + minutes).cumsum().round(), "min"),
            "merchant": [f"{name} {shop}" for name, shop in zip(names[kind], rng.integers(1, 6, n), strict=True)],
            "category": names[kind],
            "amount": (amount * np.where(~fraud & (rng.random(n) < 0.02), -1, 1)).round(2),
            "is_fraud": fraud.astype(int),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames).sort_values("date", kind="stable")


if __name__ == "__main__":
    messages().to_csv(Path(__file__).with_name("simulated_messages.csv"), index=False)
    cards().to_csv(Path(__file__).with_name("simulated_cards.csv"), index=False, float_format="%.2f")
