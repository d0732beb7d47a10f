"""The invoice job written by hand, with no model and no journal."""

import asyncio


def over_http(tools):
    open_invoices, purchase_order, pay, open_ticket = tools

    async def settle(invoice):
        order = await purchase_order(invoice["po"])
        if invoice["amount"] == order["amount"] < 1000:
            await pay(invoice["id"], invoice["amount"], order["iban"])
            return invoice["amount"]
        await open_ticket(invoice["id"])
        return None

    async def run(request):
        due = await open_invoices()
        paid = [amount for amount in await asyncio.gather(*map(settle, due)) if amount is not None]
        return f"Paid {len(paid)} of {len(due)} invoices, {sum(paid):,.2f} in all."

    return run
