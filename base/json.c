#include "base/json.h"

TD_INLINE void begin(struct td_buffer *out, const char *key, const char *text)
{
    td_json_key(out, key);
    td_put(out, text);
}

TD_INLINE void end(struct td_buffer *out, const char *text)
{
    td_json_trim(out);
    td_put(out, text);
}

void td_json_string(struct td_buffer *out, const char *key, const char *value)
{
    if (!value) {
        begin(out, key, "null,");
        return;
    }
    td_json_text(out, key);
    td_put_escaped(out, value, true);
    td_json_end_text(out);
}

void td_json_number(struct td_buffer *out, const char *key, u64 value)
{
    td_json_key(out, key);
    td_put_decimal(out, value, 0, ' ');
    td_put_char(out, ',');
}

void td_json_signed(struct td_buffer *out, const char *key, i64 value)
{
    td_json_key(out, key);
    td_put_signed(out, value, 0, ' ');
    td_put_char(out, ',');
}

void td_json_nonzero(struct td_buffer *out, const char *key, u64 value)
{
    if (value)
        td_json_number(out, key, value);
    else
        td_json_string(out, key, NULL);
}

void td_json_thousandths(struct td_buffer *out, const char *key, u64 value)
{
    td_json_key(out, key);
    td_put_decimal(out, value / 1000, 0, ' ');
    td_put_char(out, '.');
    td_put_decimal(out, value % 1000, 3, '0');
    td_put_char(out, ',');
}

void td_json_hex(struct td_buffer *out, const char *key, u64 value)
{
    begin(out, key, "\"0x");
    td_put_hex(out, value, 0);
    td_json_end_text(out);
}

void td_json_bool(struct td_buffer *out, const char *key, bool value)
{
    begin(out, key, value ? "true," : "false,");
}

void td_json_flag(struct td_buffer *out, const char *key, bool holds)
{
    if (holds)
        td_json_bool(out, key, true);
}

void td_json_text(struct td_buffer *out, const char *key)
{
    begin(out, key, "\"");
}

void td_json_end_text(struct td_buffer *out)
{
    td_put(out, "\",");
}

void td_json_array(struct td_buffer *out, const char *key)
{
    begin(out, key, "[");
}

void td_json_end_array(struct td_buffer *out)
{
    end(out, "],");
}

void td_json_object(struct td_buffer *out, const char *key)
{
    begin(out, key, "{");
}

void td_json_end_object(struct td_buffer *out)
{
    end(out, "},");
}

void td_json_end_line(struct td_buffer *out)
{
    end(out, "}\n");
}
